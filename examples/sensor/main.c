/* The firmware: it tests its model, then names the weather for each set of readings. */

#include "board.h"
#include "weather.h"

static const char *const classes[] = WEATHER_CLASS_NAMES;

/* A real station would read its sensors here. */
static const weather_input_t readings[][WEATHER_FEATURES] = {
#include "readings.inc"
};

static void print(const char *text) { call_host(HOST_PRINT, text); }

static void print_tenths(unsigned tenths, const char *unit) {
    char text[8], *first = text + sizeof text;
    *--first = '\0';
    *--first = (char)('0' + tenths % 10);
    *--first = '.';
    do *--first = (char)('0' + (tenths /= 10) % 10);
    while (tenths >= 10);
    print(first);
    print(unit);
}

int main(void) {
    if (weather_self_test() != 0) return 1;
    print("self-test passed\n");
    for (size_t i = 0; i < sizeof readings / sizeof *readings; i++) {
        print_tenths((unsigned)readings[i][WEATHER_FEATURE_HUMID], " % humid, ");
        print_tenths((unsigned)readings[i][WEATHER_FEATURE_PRESSURE], " hPa: ");
        print(classes[weather_predict_label_row(readings[i])]);
        print("\n");
    }
    return 0;
}
