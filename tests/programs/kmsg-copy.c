/* Copies the kernel's log as it comes, for the judge. At SIGTERM it copies what is left, and ends. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

int main(void) {
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    setpriority(PRIO_PROCESS, 0, -20);
    struct pollfd fds[] = {{open("/dev/kmsg", O_RDONLY | O_NONBLOCK), POLLIN, 0},
                           {signalfd(-1, &stop, 0), POLLIN, 0}};
    if (lseek(fds[0].fd, 0, SEEK_END) < 0) return 1;
    while (!fds[1].revents && poll(fds, 2, -1) > 0) {
        char record[8192];
        ssize_t length;
        while ((length = read(fds[0].fd, record, sizeof record)) > 0 || errno == EPIPE) {
            if (length > 0 && write(1, record, (size_t)length) != length) return 1;
        }
    }
    return 0;
}
