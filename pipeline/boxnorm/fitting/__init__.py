"""The one way from data to a saved model, whatever the problem."""
