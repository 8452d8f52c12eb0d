"""`forage label`: a local web app in which to label a picture, watch its map appear, and check a sample."""
