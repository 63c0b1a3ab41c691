"""Values kept between runs, and computations shared between them."""
