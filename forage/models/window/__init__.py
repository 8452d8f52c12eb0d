"""The default model: window features and two small classifiers."""
