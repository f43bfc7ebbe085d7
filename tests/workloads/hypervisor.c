/*
 * Runs a virtual machine of one x86 CPU, whose exits are known: 30 writes to port 0x10, 20 reads of
 * port 0x20, 10 writes and 5 reads of memory at 0x8000 that is not there, and a halt. With
 * an argument, it then spins for a while before the halt.
 */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

__asm__(".code16\n"
	"code: mov $30, %cx\n"
	"1: out %al, $0x10; loop 1b\n"
	"mov $20, %cx\n"
	"1: in $0x20, %al; loop 1b\n"
	"mov $10, %cx\n"
	"1: mov %al, 0x8000; loop 1b\n"
	"mov $5, %cx\n"
	"1: mov 0x8000, %al; loop 1b\n"
	"1: dec %ebx; jnz 1b\n"
	"hlt\n"
	"code_end:\n"
	".code64");
extern const char code[], code_end[];

static int check(int result)
{
	if (result < 0)
		err(1, "kvm");
	return result;
}

int main(int count, char **words)
{
	int kvm = check(open("/dev/kvm", O_RDWR)), machine = check(ioctl(kvm, KVM_CREATE_VM, 0));
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct kvm_userspace_memory_region memory = { .memory_size = 4096,
						      .userspace_addr = (unsigned long)page };
	struct kvm_sregs segments;

	memcpy(page, code, (size_t)(code_end - code));
	check(ioctl(machine, KVM_SET_USER_MEMORY_REGION, &memory));
	int cpu = check(ioctl(machine, KVM_CREATE_VCPU, 0));
	struct kvm_run *run = mmap(NULL, (size_t)ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0),
				   PROT_READ | PROT_WRITE, MAP_SHARED, cpu, 0);

	check(ioctl(cpu, KVM_GET_SREGS, &segments));
	segments.cs.base = segments.cs.selector = 0;
	check(ioctl(cpu, KVM_SET_SREGS, &segments));
	check(ioctl(
		cpu, KVM_SET_REGS,
		&(struct kvm_regs){ .rbx = count > 1 && words[1] ? 100000000 : 1, .rflags = 2 }));
	do
		check(ioctl(cpu, KVM_RUN, 0));
	while (run->exit_reason == KVM_EXIT_IO || run->exit_reason == KVM_EXIT_MMIO);
	return run->exit_reason != KVM_EXIT_HLT;
}
