// distant MILLISECONDS COMMAND...
//
// Runs a command in a network of its own, where 10.77.0.2 is this machine again, a round trip away.
// Packets are delayed below TCP, so its windows and slow start behave as on a real link. That needs only
// a tunnel device, where netem needs a kernel module.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MTU = 65000, PACKETS = 2048 };

static struct packet {
  int64_t due;
  ssize_t size;
  unsigned char bytes[MTU];
} packets[PACKETS];

static int need(int result, const char *what) {
  if (result >= 0) return result;
  perror(what);
  exit(125);
}

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void set_address(int control, struct ifreq *request, unsigned long which, const char *address) {
  const struct sockaddr_in wanted = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address)};
  memcpy(&request->ifr_addr, &wanted, sizeof wanted);
  need(ioctl(control, which, request), address);
}

static int open_tunnel(void) {
  if (unshare(CLONE_NEWNET)) {
    const uid_t user = getuid();
    const gid_t group = getgid();
    need(unshare(CLONE_NEWUSER | CLONE_NEWNET), "a network namespace");
    dprintf(need(open("/proc/self/setgroups", O_WRONLY | O_CLOEXEC), "setgroups"), "deny");
    dprintf(need(open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC), "uid_map"), "%u %u 1", user, user);
    dprintf(need(open("/proc/self/gid_map", O_WRONLY | O_CLOEXEC), "gid_map"), "%u %u 1", group, group);
  }
  const int tunnel = need(open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC), "/dev/net/tun");
  const int control = need(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  struct ifreq request = {.ifr_name = "distant", .ifr_flags = IFF_TUN | IFF_NO_PI};
  need(ioctl(tunnel, TUNSETIFF, &request), "a tunnel");
  set_address(control, &request, SIOCSIFADDR, "10.77.0.1");
  set_address(control, &request, SIOCSIFNETMASK, "255.255.255.0");
  request.ifr_mtu = MTU;
  need(ioctl(control, SIOCSIFMTU, &request), "its MTU");
  request.ifr_flags = IFF_UP;
  need(ioctl(control, SIOCSIFFLAGS, &request), "raising it");
  need(ioctl(control, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}), "loopback");
  return tunnel;
}

// Swapping a packet's two addresses changes no checksum.
static void turn_round(unsigned char *header) {
  unsigned char source[4];
  memcpy(source, header + 12, 4);
  memcpy(header + 12, header + 16, 4);
  memcpy(header + 16, source, 4);
}

int main(int argc, char **argv) {
  if (argc < 3) return 125;
  const int64_t delay = (int64_t)(atof(argv[1]) * 1e6 / 2);
  const int tunnel = open_tunnel(), child = need(fork(), "fork");
  if (!child) need(execvp(argv[2], argv + 2), argv[2]);
  prctl(PR_SET_TIMERSLACK, 1);
  struct pollfd watched[] = {{tunnel, POLLIN, 0}, {need((int)syscall(SYS_pidfd_open, child, 0), "pidfd"), POLLIN, 0}};
  for (size_t first = 0, count = 0; !watched[1].revents;) {
    for (; count && packets[first].due <= now(); count--, first = (first + 1) % PACKETS)
      need((int)write(tunnel, packets[first].bytes, packets[first].size), "passing a packet on");
    // An empty line starts again from the front, where the memory is warm.
    if (!count) first = 0;
    const int64_t left = count ? packets[first].due - now() : 100000000;
    watched[0].events = count < PACKETS ? POLLIN : 0;
    ppoll(watched, 2, &(struct timespec){0, left > 0 ? left : 0}, NULL);
    struct packet *next = &packets[(first + count) % PACKETS];
    if (count == PACKETS || (next->size = read(tunnel, next->bytes, MTU)) < 20 || next->bytes[0] >> 4 != 4) continue;
    turn_round(next->bytes);
    next->due = now() + delay;
    count++;
  }
  int status;
  need(waitpid(child, &status, 0), "waitpid");
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
