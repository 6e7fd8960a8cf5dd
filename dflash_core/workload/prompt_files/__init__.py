"""Users' prompts: from a file or a Hub data set to rows, and from each row to a prompt."""
