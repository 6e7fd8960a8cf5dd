"""What all server engines share: starting one, talking to it and keeping it under load."""
