"""Runs and published models in MLflow. Only this folder imports it."""
