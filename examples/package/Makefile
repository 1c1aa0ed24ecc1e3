# Stands for a project's own CMake build: a library, its header, and a list of generated sources.
out/sources.txt: core/tilecore.c core/tilecore.h
	mkdir -p out/include out/lib
	cp core/tilecore.h out/include
	$(CC) -O2 -shared -fPIC -Wl,-soname,libtilecore.so.1 core/tilecore.c -o out/lib/libtilecore.so
	echo 'KERNELS=csrc/scale.cu' >$@

# Gives a wheel its manylinux tag. torch and its dependencies bring these libraries, so they stay out.
LEFT_OUT = libtorch* libc10* libcu* libnv* libnccl*
.PHONY: repair
repair:
	auditwheel repair $(foreach it,$(LEFT_OUT),--exclude '$(it)') --wheel-dir $(INTO) $(WHEEL)
