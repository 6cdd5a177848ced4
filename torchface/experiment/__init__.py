"""From a config, or a saved model, to a `Result`."""
