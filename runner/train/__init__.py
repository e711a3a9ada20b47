"""The one training loop, and the engines that it runs on."""
