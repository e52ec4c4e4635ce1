"""The small networks that read a CT, and the layers that they are made of."""
