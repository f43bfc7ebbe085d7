/* Runs exactly 2 * 100,000,000 + 4 instructions. */
	.globl _start
_start:
	ldr	x0, =100000000
1:	subs	x0, x0, #1
	b.ne	1b
	mov	x8, #93 /* exit */
	mov	x0, #0
	svc	#0
