# A project of its own, which needs only an installed ingot. See docs/builds.md.

cmake_minimum_required(VERSION 3.21)
project(two_models C)
find_package(ingot 0.1 REQUIRED)

ingot_add_model(encoder MODEL encoder.pt2 TARGET cpu)
ingot_add_model(classifier MODEL classifier.pt2 TARGET cpu STATIC)

add_executable(classify main.c)
target_link_libraries(classify PRIVATE encoder classifier)

enable_testing()
ingot_add_golden_test(encoder GOLDEN golden/encoder)
ingot_add_golden_test(classifier GOLDEN golden/classifier)
