/* Preloaded into the stand-in host, and so into the monitor. It points their system paths into the
 * working folder, so that tests need no root and leave the real cgroups and kernel log alone.
 *
 * ./dev/kmsg is a plain file with a record per line. It is read and polled as the device is. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* Marks a descriptor of the log. It means nothing for reading, and it goes along to the monitor. */
#define LOG_FLAG O_DSYNC

static const char *inside(const char *path) {
    const char *faked[] = {"/proc/", "/sys/", "/dev/log", "/dev/kmsg", "/run/oom-detect"};
    if (path && !strncmp(path, "/proc/self/fd", 13)) return path;
    for (size_t at = 0; path && at < sizeof faked / sizeof *faked; at++) {
        if (!strncmp(path, faked[at], strlen(faked[at]))) return path + 1;
    }
    return path;
}

static int is_log(int descriptor) {
    int flags = fcntl(descriptor, F_GETFL);
    return flags >= 0 && (flags & LOG_FLAG);
}

int open64(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    int mode = flags & O_CREAT ? va_arg(arguments, int) : 0;
    va_end(arguments);
    return openat(AT_FDCWD, inside(path), strcmp(path, "/dev/kmsg") ? flags : flags | LOG_FLAG, mode);
}

ssize_t read(int descriptor, void *buffer, size_t size) {
    if (!is_log(descriptor)) return syscall(SYS_read, descriptor, buffer, size);
    if (!unlink("dev/kmsg-fails-once")) return errno = EIO, -1;
    ssize_t length = pread(descriptor, buffer, size < 1024 ? size : 1024, lseek(descriptor, 0, SEEK_CUR));
    const char *end = length > 0 ? memchr(buffer, '\n', (size_t)length) : NULL;
    if (!end) return errno = EAGAIN, -1;
    length = end + 1 - (const char *)buffer;
    lseek(descriptor, length, SEEK_CUR);
    return length;
}

static int has_unread(int log) {
    struct stat file;
    return !fstat(log, &file) && lseek(log, 0, SEEK_CUR) < file.st_size;
}

static int real_poll(struct pollfd *fds, nfds_t count, int ms) {
    struct timespec time = {ms / 1000, ms % 1000 * 1000000L};
    return ppoll(fds, count, ms < 0 ? NULL : &time, NULL);
}

/* A plain file is always readable, so an inotify watch waits in its place. */
int poll(struct pollfd *fds, nfds_t count, int ms) {
    static int watch = -1;
    nfds_t at = 0;
    while (at < count && !is_log(fds[at].fd)) at++;
    if (at == count) return real_poll(fds, count, ms);
    if (watch < 0) {
        watch = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
        inotify_add_watch(watch, "dev/kmsg", IN_MODIFY);
    }
    char events[1024];
    while (read(watch, events, sizeof events) > 0) continue;
    int log = fds[at].fd;
    if (!has_unread(log)) fds[at].fd = watch;
    int ready = real_poll(fds, count, ms);
    fds[at].fd = log;
    return ready;
}

int statx(int folder, const char *path, int flags, unsigned mask, struct statx *out) {
    return (int)syscall(SYS_statx, folder, inside(path), flags, mask, out);
}

ssize_t readlink(const char *path, char *buffer, size_t size) {
    return readlinkat(AT_FDCWD, inside(path), buffer, size);
}

DIR *opendir(const char *path) {
    int folder = openat(AT_FDCWD, inside(path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return folder < 0 ? NULL : fdopendir(folder);
}

int connect(int socket, __CONST_SOCKADDR_ARG address, socklen_t length) {
    struct sockaddr_un asked = {0}, faked = {.sun_family = AF_UNIX};
    memcpy(&asked, address.__sockaddr__, length < sizeof asked ? length : sizeof asked - 1);
    snprintf(faked.sun_path, sizeof faked.sun_path, "%s", inside(asked.sun_path));
    return (int)syscall(SYS_connect, socket, &faked, sizeof faked);
}
