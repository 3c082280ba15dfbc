"""What both pages share: the server, the file of answers and the inputs on show."""
