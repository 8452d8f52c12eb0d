"""The interface that every kind of model meets, the model file, and one folder a kind."""
