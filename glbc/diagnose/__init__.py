"""What `glbc plan`, `status` and `gc` find out, and how they show it. It opens no connection."""
