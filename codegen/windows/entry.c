/* The entry point of a DLL that is linked without MinGW's start-up code. It runs the constructors,
 * which the linker lists between a header of -1 and a null pointer. */

extern void (*const __CTOR_LIST__[])(void);

int initialize_dll(void *module, unsigned reason, void *reserved) {
    enum { DLL_PROCESS_ATTACH = 1 };
    (void)module, (void)reserved;
    if (reason == DLL_PROCESS_ATTACH)
        for (int i = 1; __CTOR_LIST__[i]; i++) __CTOR_LIST__[i]();
    return 1;
}
