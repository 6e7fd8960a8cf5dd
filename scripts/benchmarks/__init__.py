"""The product's own speed and memory, as ratios within one run. Run each on an idle machine."""
