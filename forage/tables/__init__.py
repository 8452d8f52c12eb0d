"""Users' tables, read as people really save them."""
