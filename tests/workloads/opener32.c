/*
 * A 32-bit program with no C library. It reads a count from stdin, as four bytes, and makes that many opens
 * of "present" by open, creat, openat and openat2 in turn. Every tenth is of "absent/file", and fails.
 */
enum {
	EXIT = 1,
	READ = 3,
	OPEN = 5,
	CLOSE = 6,
	CREAT = 8,
#ifdef __arm__
	OPENAT = 322,
#else
	OPENAT = 295,
#endif
	OPENAT2 = 437
};
enum {
	AT_FDCWD = -100,
	ENOENT = 2
};

static long call(long number, long first, long second, long third, long fourth)
{
#ifdef __arm__
	register long r7 __asm__("r7") = number, r0 __asm__("r0") = first, r1 __asm__("r1") = second;
	register long r2 __asm__("r2") = third, r3 __asm__("r3") = fourth;

	__asm__ volatile("svc #0" : "+r"(r0) : "r"(r7), "r"(r1), "r"(r2), "r"(r3) : "memory");
	return r0;
#else
	__asm__ volatile("int $0x80"
			 : "+a"(number)
			 : "b"(first), "c"(second), "d"(third), "S"(fourth)
			 : "memory");
	return number;
#endif
}

static long open_by(unsigned route, long name)
{
	static const unsigned long long how[3];

	switch (route) {
	case 0:
		return call(OPEN, name, 0, 0, 0);
	case 1:
		return call(CREAT, name, 0644, 0, 0);
	case 2:
		return call(OPENAT, AT_FDCWD, name, 0, 0);
	default:
		return call(OPENAT2, AT_FDCWD, name, (long)how, sizeof(how));
	}
}

void _start(void);

void _start(void)
{
	unsigned count = 0;

	call(READ, 0, (long)&count, sizeof(count), 0);
	for (unsigned i = 0; i < count; i++) {
		long result = open_by(i % 4, (long)(i % 10 ? "present" : "absent/file"));

		if (i % 10 ? result < 0 : result != -ENOENT)
			call(EXIT, 1, 0, 0, 0);
		if (result >= 0)
			call(CLOSE, result, 0, 0, 0);
	}
	call(EXIT, 0, 0, 0, 0);
}
