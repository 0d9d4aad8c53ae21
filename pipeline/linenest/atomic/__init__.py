"""Line data, and how a spectrograph sees a line."""
