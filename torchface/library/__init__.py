"""A folder that sorts photos by person, and remembers the names that its user gives."""
