"""Other ways to write a JSON object, such as the XML in which some models write arguments."""
