"""The mathematics of the methods that the tables reproduce."""
