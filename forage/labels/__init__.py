"""Labels of any format, as shapes on pictures."""
