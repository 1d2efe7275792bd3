"""Where rows come from: generators, published image sets and other libraries' files."""
