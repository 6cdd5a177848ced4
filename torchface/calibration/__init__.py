"""From scores to a name or a refusal. It works on scores, so it serves every recipe."""
