/* Has the tables of a HotSpot whose version is 99, and runs some generated code. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int version = 99;
static const char *release = "99+1";
static const void *structs[][4] = {
	{ "Abstract_VM_Version", "_vm_major_version", 0, &version },
	{ "Abstract_VM_Version", "_s_vm_release", 0, &release },
	{ 0 },
};

void *gHotSpotVMStructs = structs, *gHotSpotVMTypes;
long gHotSpotVMStructEntryArrayStride = 32, gHotSpotVMStructEntryTypeNameOffset,
     gHotSpotVMStructEntryFieldNameOffset = 8, gHotSpotVMStructEntryOffsetOffset = 16,
     gHotSpotVMStructEntryAddressOffset = 24, gHotSpotVMTypeEntryArrayStride,
     gHotSpotVMTypeEntryTypeNameOffset, gHotSpotVMTypeEntrySizeOffset;

int main(void)
{
	void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS,
			  -1, 0);

	memcpy(code, "\x48\xff\xcf\x75\xfb\xc3", 6); /* dec %rdi; jnz; ret */
	((void (*)(long))code)(200000000);
	usleep(700000); /* so that a slow recorder can read it */
}
