output/bin/%: %.c
	mkdir -p output/bin
	$(CC) -I.. -O1 $< -o $@
