"""The programs that load a drafter, one file each: what it loads, its flags, its memory and its protocol."""
