"""feedline beside other loaders: python -m benchmarks --help"""
