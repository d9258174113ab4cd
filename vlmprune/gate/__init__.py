"""The regression gate: the committed numbers are the accepted ones, and the code still gives them."""
