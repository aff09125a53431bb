"""The three scoring protocols, and the plots that go with them."""
