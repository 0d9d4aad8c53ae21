"""The line shapes, a file each, and the protocol that they implement."""
