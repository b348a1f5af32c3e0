const int bootstrap_status = 0;
