/* The lower bound on any server's latency: two processes echo a message over loopback TCP.
 * Prints the microseconds of each round trip. Usage: serving_tcp ROUND_TRIPS BYTES */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    int trips = atoi(arguments[1]), size = atoi(arguments[2]), on = 1;
    char *message = calloc(size, 1);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, name, length) || listen(listener, 1) || getsockname(listener, name, &length))
        return 1;

    int echoes = fork() == 0;
    int peer = echoes ? accept(listener, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0);
    if (!echoes && connect(peer, name, length)) return 1;
    setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    while (echoes && recv(peer, message, size, MSG_WAITALL) == size) send(peer, message, size, 0);
    for (int trip = 0; !echoes && trip < trips; trip++) {
        double started = microseconds();
        if (send(peer, message, size, 0) != size || recv(peer, message, size, MSG_WAITALL) != size)
            return 1;
        printf("%.1f\n", microseconds() - started);
    }
    return 0;
}
