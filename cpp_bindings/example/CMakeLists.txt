cmake_minimum_required(VERSION 3.18)
project(protect_ppm LANGUAGES CXX)

find_package(mirage 0.1 REQUIRED)
add_executable(protect_ppm protect_ppm.cpp)
target_link_libraries(protect_ppm PRIVATE mirage::mirage)
