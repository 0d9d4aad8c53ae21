"""A spectrum's components under the prior that its neighbours give."""
