"""From listings to meaning: the drafter, the target and the config between them."""
