"""The work of the commands that a recipe can list as its steps, and the job that takes them."""
