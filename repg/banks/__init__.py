"""Banks of prototypes: building, storing and inspecting them."""
