"""What a target is: its sizes, layers, tokens and quantisation."""
