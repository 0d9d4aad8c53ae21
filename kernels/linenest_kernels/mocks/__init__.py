"""Mock absorption profiles: their shapes, and how a spectrograph sees them."""
