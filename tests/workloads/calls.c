/* Makes system calls whose arguments and results are known. The first argument chooses which. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/kvm.h>
#include <linux/vhost.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls")))

static int ends[2];

/* A string on a page that the process has not touched. */
static const char *untouched(const char *string)
{
	int fd = memfd_create("cold", 0);

	pwrite(fd, string, strlen(string) + 1, 0);
	const char *copy = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, fd, 0);

	close(fd);
	return copy;
}

static void sockets(void)
{
	struct sockaddr_un local = { AF_UNIX, "socket" };
	struct sockaddr_in four = { AF_INET, htons(8080), { htonl(INADDR_LOOPBACK) } };
	struct sockaddr_in6 six = { AF_INET6, htons(443), 0, IN6ADDR_LOOPBACK_INIT };
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	bind(fd, (void *)&local, sizeof(local));
	getsockname(fd, (void *)&local, &(socklen_t){ sizeof(local) });
	setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){ 1 }, sizeof(int));
	sendmsg(fd, &(struct msghdr){ &local, sizeof(local) }, MSG_DONTWAIT);
	/* On no socket, so that nothing is reached. */
	connect(-1, (void *)&four, sizeof(four));
	connect(-1, (void *)&six, sizeof(six));
}

FRAME static void opening(void)
{
	open("/no/such/file", O_RDONLY | O_CLOEXEC);
}

static void variety(void)
{
	char bytes[100], long_name[3001] = "";
	int fd = open("made", O_RDWR | O_CREAT | O_TRUNC, 0640), word = 1;

	opening();
	write(fd, "one\ntwo", 7);
	write(fd, memset(bytes, 'x', sizeof(bytes)), sizeof(bytes));
	pread(fd, bytes, 3, 4);
	fcntl(fd, F_SETFL, O_APPEND | O_NONBLOCK);
	fcntl(fd, F_GETFD);
	ioctl(fd, TIOCGWINSZ, NULL);
	ioctl(fd, KVM_CREATE_VM, 0);
	ioctl(fd, VHOST_GET_FEATURES, NULL);
	ioctl(fd, VHOST_SET_FEATURES, NULL);
	ioctl(fd, _IOWR('z', 1, long), NULL);
	dup2(fd, 40);
	close(fd);
	lseek(40, -2, SEEK_END);
	close(fd);
	access("\033[2J\"\\\n\xff", R_OK | X_OK);
	access(untouched("/cold"), F_OK);
	access(memset(long_name, 'n', sizeof(long_name) - 1), F_OK);
	access((char *)16, F_OK);
	symlink("there", "link");
	readlink("link", bytes, sizeof(bytes));
	mmap(NULL, 12345, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 3);
	syscall(SYS_futex, &word, FUTEX_WAIT, 0, &(struct timespec){ 1, 2 });
	signal(SIGUSR1, SIG_IGN);
	kill(getpid(), SIGUSR1);
	pipe2(ends, O_CLOEXEC);
	close(ends[0]);
	sockets();
	syscall(1000, 1L, 2L, 3L, 4L, 5L, 6L);
	if (!fork()) {
		execl(untouched("/proc/self/exe"), untouched("again"), "exit", "a b", NULL);
		_exit(1);
	}
	wait(&word);
	prctl(PR_SET_NAME, "renamed", 0, 0, 0);
}

static void *caller(void *count)
{
	for (long i = 0; i < (long)count; i++)
		syscall(SYS_getppid);
	return NULL;
}

static void on_signal(int number)
{
	write(ends[1], "!", number > 0);
}

static void wait_until_main_reads(void)
{
	char path[64];

	sprintf(path, "/proc/self/task/%d/syscall", getpid());
	for (int number = -1; number != SYS_read; usleep(1000)) {
		FILE *file = fopen(path, "r");

		fscanf(file, "%d", &number);
		fclose(file);
	}
}

static void *interrupter(void *unused)
{
	wait_until_main_reads();
	caller((void *)10);
	tgkill(getpid(), getpid(), SIGUSR1);
	return unused;
}

static void *replacer(void *unused)
{
	wait_until_main_reads();
	execl("/bin/true", "true", NULL);
	return unused;
}

int main(int count, char **words)
{
	pthread_t threads[4];
	char byte;

	if (!strcmp(words[1], "variety")) {
		variety();
	} else if (!strcmp(words[1], "exit")) {
		return 7;
	} else if (!strcmp(words[1], "crowd")) { /* 2 processes of 4 threads */
		fork();
		for (int i = 0; i < 4; i++)
			pthread_create(&threads[i], NULL, caller, (void *)500);
		for (int i = 0; i < 4; i++)
			pthread_join(threads[i], NULL);
		wait(NULL);
	} else if (!strcmp(words[1], "naps")) {
		for (int i = 1; i <= 10; i++)
			usleep(i == 10 ? 60000 : 1000);
	} else if (!strcmp(words[1], "serve")) { /* for each byte, a call here and one in a thread */
		while (read(0, &byte, 1) == 1) {
			caller((void *)1);
			pthread_create(threads, NULL, caller, (void *)1);
			pthread_join(threads[0], NULL);
			write(1, &byte, 1);
		}
	} else { /* "restart" or "exec" */
		pipe(ends);
		signal(SIGUSR1, on_signal);
		pthread_create(threads, NULL, words[1][0] == 'r' ? interrupter : replacer, NULL);
		read(ends[0], &byte, 1);
		pthread_join(threads[0], NULL);
	}
	return count - 2;
}
