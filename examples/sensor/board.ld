/* Flash at 0 and 16 KiB of RAM, as on QEMU's microbit (Cortex-M0) and mps2-an386 (Cortex-M4F). */
ENTRY(reset)
stack_top = 0x20000000 + 16K;

SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    .data 0x20000000 : { *(.data*) *(.bss*) }
    /DISCARD/ : { *(.ARM.exidx*) }
}
