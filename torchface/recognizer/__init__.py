"""The Recognizer: naming faces, fitting, enrolling and forgetting people, saving and loading."""
