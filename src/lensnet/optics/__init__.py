"""What is known of a camera, and the camera as a linear map."""
