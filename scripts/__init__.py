"""What makes the demo drafter, and the speed and memory benchmarks. Run each as `python -m scripts.NAME`."""
