/* Part of the stand-in host. It points the plugin's system paths into the working folder, so that
 * tests need no root and leave the real cgroups and kernel log alone.
 *
 * /dev/kmsg is descriptor 0, a datagram socket, as long as ./dev/kmsg exists. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static const char *inside(const char *path) {
    const char *faked[] = {"/proc/", "/sys/", "/dev/log", "/dev/kmsg", "/run/oom-detect"};
    for (size_t at = 0; path && at < sizeof faked / sizeof *faked; at++) {
        if (!strncmp(path, faked[at], strlen(faked[at]))) return path + 1;
    }
    return path;
}

int open64(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    int mode = flags & O_CREAT ? va_arg(arguments, int) : 0;
    va_end(arguments);
    if (strcmp(path, "/dev/kmsg")) return openat(AT_FDCWD, inside(path), flags, mode);
    if (access(inside(path), F_OK)) return -1;
    fcntl(0, F_SETFL, O_NONBLOCK);
    return fcntl(0, F_DUPFD_CLOEXEC, 0);
}

off64_t lseek64(int descriptor, off64_t offset, int whence) {
    off64_t result = syscall(SYS_lseek, descriptor, offset, whence);
    return result < 0 && errno == ESPIPE ? 0 : result;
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
