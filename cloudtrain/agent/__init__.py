"""What runs on the machine: it answers the client, supervises the job and backs it up."""
