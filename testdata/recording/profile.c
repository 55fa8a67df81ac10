// A program and its library without frame pointers, whose stacks only DWARF can unwind.
//   gcc -O2 -fno-optimize-sibling-calls -DLIBRARY -shared -fPIC profile.c -o libdough.so
//   gcc -O2 -fno-optimize-sibling-calls profile.c -L. -ldough -o bakery
#include <stdlib.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))
static volatile long sink;

#ifdef LIBRARY
APART static void knead(long count) { for (long i = 0; i < count; i++) sink += i; }
APART static void fold(int depth) { volatile char pad[40] = {1}; if (depth) fold(depth - 1); else knead(1500000); sink += pad[0]; }
APART void prove(int size, void (*then)(void)) { volatile char *pad = alloca(size); pad[0] = 1; fold(3); then(); sink += pad[0]; }
#else
void prove(int size, void (*then)(void));
APART static void glaze(void) { for (long i = 0; i < 700000; i++) sink += i; }
APART static void knock(void) { for (int i = 0; i < 2000; i++) sink += getppid(); }
APART static void bake(int round) { prove(64 + 16 * (round % 8), round % 2 ? glaze : knock); usleep(1000); }
int main(int count, char **words) { for (int round = 0; round < atoi(words[1]); round++) bake(round); }
#endif
