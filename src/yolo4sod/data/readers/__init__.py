"""The formats that labelled images come in. `data.read` picks among them."""
